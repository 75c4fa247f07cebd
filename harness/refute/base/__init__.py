"""What every layer uses: errors, files, limits, records, tables, pictures and the user's own code."""
