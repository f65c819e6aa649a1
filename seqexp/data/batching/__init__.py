"""From sequences to windows.

The `options` of `batching` plan a `layout` of stored data, from which any window can be gathered, and `auto` chooses
one. `lanes` batches sequences as they come, which a generator needs. `strides` has the windows of drawn lengths and
those that overlap. `scoring` has the windows of validation and of every use of a trained model.
"""
