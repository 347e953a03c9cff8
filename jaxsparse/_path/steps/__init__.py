"""The inner steps, which propose solutions for the outer loop to certify."""
