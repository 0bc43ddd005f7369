"""Where a set's pixels come from: folders, files and arrays, all read in one range from black to white."""
