"""Yang et al. 2019, Tables 4 to 11, beside this project's results."""
