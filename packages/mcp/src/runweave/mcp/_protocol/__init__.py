"""What both ends use: errors, content blocks and sampling."""
