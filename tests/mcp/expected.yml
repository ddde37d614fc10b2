# Logging and elicitation are not offered.
server:
  - logging-set-level
  - tools-call-with-logging
  - tools-call-elicitation
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums
