"""How incidents are laid out. Nothing here depends on the present time, so a message changes only with news."""
