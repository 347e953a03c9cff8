"""What the fits return: classes, summaries and saved files."""
