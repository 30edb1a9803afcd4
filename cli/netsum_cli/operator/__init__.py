"""What the commands that inspect or change a running fabric have in common."""
