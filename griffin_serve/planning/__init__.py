"""What a model would cost on a device: by arithmetic, by measurement, or by compiling."""
