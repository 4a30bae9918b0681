"""Shows a user what a call does: as data, as text, as a picture and as a profile."""
