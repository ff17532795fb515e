"""The daemon of a party that holds columns and no labels."""
