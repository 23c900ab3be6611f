"""Warning the owners of idle jobs, then freeing their GPUs."""
