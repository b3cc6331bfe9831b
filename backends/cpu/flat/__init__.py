"""The two tiers for irregular circuits: one list of scalar instructions, interpreted or compiled."""
