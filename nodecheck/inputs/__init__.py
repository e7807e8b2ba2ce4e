"""What users give as text: host lists, job scripts and settings, quoted speeds. It is read, never run."""
