"""Medical volume files: NIfTI, NRRD, MetaImage and DICOM."""
