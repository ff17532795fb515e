"""The daemon of the party that holds the labels. It leads every job."""
