# keeper = "Dataset._variables"
# remedies = ["cache", "del"]
# needs = ["xarray", "h5netcdf", "h5py"]
import sys
import tempfile
import time

import h5netcdf
import numpy as np
import xarray as xr

import leakrepro

names = [f"member{index}" for index in range(150)]
with tempfile.TemporaryDirectory() as folder:
    with h5netcdf.File(f"{folder}/forecast.nc", "w") as file:
        file.dimensions = {"x": 2**16}
        for name in names:
            file.create_variable(name, ("x",), data=np.ones(2**16))
    with xr.open_dataset(f"{folder}/forecast.nc", engine="h5netcdf", cache="cache" not in sys.argv) as dataset:
        for name in names:
            dataset[name].values.mean()
            if "del" in sys.argv:
                del dataset[name]
            time.sleep(0.03)
            leakrepro.step()
