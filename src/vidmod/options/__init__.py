"""What users choose: options, policies, categories and manual ranges."""
