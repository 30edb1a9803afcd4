"""How one honest job fares beside a team that runs eight with false hints."""
