"""The model family. It knows logical axis names, and nothing of files, tasks or meshes."""
