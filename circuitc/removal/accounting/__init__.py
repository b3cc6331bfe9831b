"""The noise of a release, the budget that it gives, and the receipts that report both."""
