"""`analyze`: one answer to "which features matter, and how sure am I?"."""
