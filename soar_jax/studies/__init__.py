"""Many runs: training them as a study, and comparing them."""
