"""Leading eigenvectors of a kernel or a graph, for kernel PCA and spectral clustering."""
