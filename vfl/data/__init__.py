"""A party's own table: reading it, its ids, and its columns prepared for a model."""
