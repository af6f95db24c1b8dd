"""Jets and trees as text, figures and notebook output."""
