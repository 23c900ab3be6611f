"""From files and live systems to the store."""
