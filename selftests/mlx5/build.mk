# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
tests: $(call boost_suite,mlx5,$(addprefix selftests/mlx5/,controls.cpp own_objects.cpp losses.cpp),-lmlx5)
tests: $(call program,selftests/unknown-command,selftests/mlx5/unknown_command.cpp $(LOOPBACK),-lmlx5)
