"""Write new claims and amendments, and check a plan before it is sealed."""
