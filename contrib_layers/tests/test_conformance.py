from nntrainer_sdk import conformance_tests

test_centering = conformance_tests("centering")
test_custom_pow = conformance_tests("custom_pow")
test_focal_loss = conformance_tests("focal_loss")
test_lion = conformance_tests("lion")
test_mae_loss = conformance_tests("mae_loss")
test_residual_block = conformance_tests("residual_block")
test_rnnt_loss = conformance_tests("rnnt_loss")
test_squeeze_excite = conformance_tests("squeeze_excite")
