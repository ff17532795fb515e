"""Mutual TLS, sealed payloads and the link that protocols speak over."""
