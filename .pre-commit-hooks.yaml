- id: import-boundary
  name: import boundary
  description: Refuse imports of, and dependencies on, mindD and hiveD's other sibling projects.
  # A script hook installs nothing. The dot is the repository that uses the hook; without it
  # the script would check pre-commit's clone of this one.
  language: script
  entry: scripts/check_import_boundary.py .
  pass_filenames: false
  always_run: true
