"""Is dcnn ever confidently wrong? Made-up data with the troubles that real data have."""
