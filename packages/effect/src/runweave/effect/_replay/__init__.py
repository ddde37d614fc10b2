"""Running a program against its stored record, or copying part of that record into a fork."""
