"""The errors that an edit has introduced, from language servers, checkers or a syntax check."""
