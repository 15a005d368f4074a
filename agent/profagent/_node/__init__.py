"""What runs as root. It never opens, lists or removes anything in a folder that a user owns."""
