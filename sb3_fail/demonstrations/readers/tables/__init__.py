"""Sources with one row per observation. Importing any of these modules imports Arrow."""
