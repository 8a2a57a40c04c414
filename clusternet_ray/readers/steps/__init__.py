"""From a table to samples: units, filters, channels, blinks and cutting."""
