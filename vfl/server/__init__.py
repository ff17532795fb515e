"""The aggregation server. It routes, gathers, intersects and mixes, and knows no method."""
