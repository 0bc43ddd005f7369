"""Teaching a decision to a student, and finishing its last layer."""
