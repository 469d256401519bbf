"""The engines that run trials elsewhere: on a Ray cluster, or through Harbor."""
