"""What was asked, and by whom? The grammar, access, and in `verbs/` one file for each question."""
