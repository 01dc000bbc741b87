"""IBM hardware as a backend. Only this package imports the IBM client, and does so lazily."""
