"""One rank's life in a group: joining, the order of its calls, their deadlines, and leaving."""
