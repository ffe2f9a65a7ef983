# The plug-in libgraven_cuda.so. It takes minutes to compile, so it is built only when asked for by name.
set(GRAVEN_CUDA_ARCHITECTURES "80;90a;100;120" CACHE STRING
    "GPUs to compile native code for; the plug-in also holds PTX for later ones")

find_program(GRAVEN_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
if(GRAVEN_NVCC)
  file(REAL_PATH ${GRAVEN_NVCC} nvcc)
  cmake_path(SET toolkit NORMALIZE ${nvcc}/../..)
  foreach(header cuda_runtime_api cudnn_graph)
    find_path(GRAVEN_INCLUDE_${header} ${header}.h HINTS ${toolkit} ENV CUDNN_ROOT PATH_SUFFIXES include)
    list(APPEND include_folders ${GRAVEN_INCLUDE_${header}})
  endforeach()
  foreach(library cudart_static cublasLt cudnn nvrtc)
    find_library(GRAVEN_LIBRARY_${library} ${library} HINTS ${toolkit} ENV CUDNN_ROOT PATH_SUFFIXES lib64 lib)
    list(APPEND libraries ${GRAVEN_LIBRARY_${library}})
  endforeach()
endif()
if(NOT GRAVEN_NVCC OR "${include_folders};${libraries}" MATCHES NOTFOUND OR GRAVEN_SANITIZE)
  add_custom_target(graven_cuda COMMAND ${CMAKE_COMMAND} -E echo
                    "Not building the CUDA plug-in: it needs the CUDA Toolkit and cuDNN 9, and no sanitizer.")
  return()
endif()

# nvcc is called directly: enabling CMake's CUDA language would slow down, or fail, every configuration.
set(nvcc_flags -std=c++20 -O3 --extended-lambda --expt-relaxed-constexpr -ccbin ${CMAKE_CXX_COMPILER}
    -Xcompiler=-fPIC,-fvisibility=hidden,-O1 -I${PROJECT_SOURCE_DIR} -isystem ${PROJECT_BINARY_DIR}/generated)
foreach(architecture IN LISTS GRAVEN_CUDA_ARCHITECTURES)
  list(APPEND nvcc_flags -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
list(GET GRAVEN_CUDA_ARCHITECTURES -1 newest)
list(APPEND nvcc_flags -gencode=arch=compute_${newest},code=compute_${newest})
if(GRAVEN_WERROR)
  list(APPEND nvcc_flags -Werror=all-warnings)
endif()

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
foreach(kernel IN LISTS kernels)
  cmake_path(RELATIVE_PATH kernel OUTPUT_VARIABLE name)
  string(REPLACE / - flat_name ${name})
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${flat_name}.o)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CMAKE_CUDA_COMPILER_LAUNCHER} ${nvcc} ${nvcc_flags} -MD -MF ${object}.d -c ${kernel} -o ${object}
    DEPENDS ${kernel}
    DEPFILE ${object}.d
    COMMENT "Building CUDA object ${name}"
    VERBATIM)
  list(APPEND objects ${object})
endforeach()

# Generated kernels include these, so the plug-in carries their text.
set(embedded "")
foreach(header dnn/cuda/loops/generator/prelude.cuh dnn/cuda/overlap.cuh dnn/cuda/common/quick_math.cuh
               dnn/math/elemwise.h dnn/math/host_device.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${header})
  file(READ ${PROJECT_SOURCE_DIR}/${header} text)
  string(APPEND embedded "{\"${header}\", R\"header(${text})header\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/embedded_headers.inc CONTENT "@embedded@" @ONLY)

# It needs no GPU, so its tests link it too.
file(GLOB generator_sources CONFIGURE_DEPENDS loops/generator/*.cpp)
add_library(graven_loop_generator STATIC EXCLUDE_FROM_ALL ${generator_sources})
target_include_directories(graven_loop_generator SYSTEM PRIVATE ${include_folders})
target_link_libraries(graven_loop_generator PUBLIC graven_dnn PRIVATE ${GRAVEN_LIBRARY_nvrtc})
target_precompile_headers(graven_loop_generator REUSE_FROM graven_precompiled)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${generator_sources})
add_library(graven_cuda MODULE EXCLUDE_FROM_ALL ${sources} ${objects})
add_dependencies(graven_cuda graven_schema)
target_include_directories(graven_cuda SYSTEM PRIVATE ${include_folders})
target_link_libraries(graven_cuda PRIVATE graven_loop_generator ${libraries} ${CMAKE_DL_LIBS} rt)
target_link_options(graven_cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_precompile_headers(graven_cuda PRIVATE ${GRAVEN_COMMON_HEADERS})

# In a wheel it lies beside the Python extension, and finds NVIDIA's wheels from there.
set_target_properties(graven_cuda PROPERTIES INSTALL_RPATH "$ORIGIN/../nvidia/cudnn/lib;$ORIGIN/../nvidia/cu13/lib")
install(TARGETS graven_cuda DESTINATION graven COMPONENT python-cuda EXCLUDE_FROM_ALL)
