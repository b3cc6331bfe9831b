"""Pure functions from circuit to circuit. Each has one rule table, with a row for every op."""
