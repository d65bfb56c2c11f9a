"""Tables, comparisons and figures, from what runs have stored."""
