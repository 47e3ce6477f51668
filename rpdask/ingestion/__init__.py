"""From files, tables and arrays to rows and stores."""
