"""How often the controller's verdict on a job names the fault that was put there."""
