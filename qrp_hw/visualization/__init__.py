"""Plot forecasts, plans, studies, qubit layouts and circuits with Matplotlib."""
