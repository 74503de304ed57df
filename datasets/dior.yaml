title: DIOR
format: voc
classes:
  [airplane, airport, baseballfield, basketballcourt, bridge, chimney, dam, Expressway-Service-area,
   Expressway-toll-station, golffield, groundtrackfield, harbor, overpass, ship, stadium, storagetank,
   tenniscourt, trainstation, vehicle, windmill]
counts:
  train:
    images: 5862
    per_class: [1238, 328, 1245, 561, 506, 342, 252, 537, 292, 237, 565, 1147, 577, 13028, 293, 1337, 2233, 246,
                6709, 961]
    ignored: 0
    area: 753902946
  val:
    images: 5863
    per_class: [650, 334, 1139, 516, 861, 307, 260, 543, 318, 274, 597, 1217, 753, 14323, 302, 1705, 2665, 255,
                7016, 1404]
    ignored: 0
    area: 614580045
  test:
    images: 11738
    per_class: [8212, 666, 3434, 2146, 2589, 1031, 538, 1085, 688, 575, 1885, 3105, 1782, 35186, 672, 23361, 7343,
                509, 26640, 2998]
    ignored: 0
    area: 1081597870
# The second address of each is a third party's upload, which is used only if it has the same checksum.
downloads:
  - file: Annotations.zip
    sha256: e5ae9ba732cf2bc1c944de7a5caf5631929488cb10cb797b0b3722da2b0c6d72
    urls:
      - https://drive.usercontent.google.com/download?id=1KoQzqR20qvIXDf1qsXCHGxD003IPmXMw&export=download&confirm=t
      - https://huggingface.co/datasets/wxy-yumuxia/henan-data-DIOR/resolve/26f509ad22b11e39f848781ebd2d872b864844c0/Annotations.zip
  - file: ImageSets.zip
    sha256: 682a3e858d9c76fa7727031ddd1a0619e9cb85a1aee354265895e1856df7742c
    urls:
      - https://drive.usercontent.google.com/download?id=1vOmzwxpBtwbK5o8xSa9u0IdB4H95MBHw&export=download&confirm=t
      - https://huggingface.co/datasets/wxy-yumuxia/henan-data-DIOR/resolve/26f509ad22b11e39f848781ebd2d872b864844c0/ImageSets.zip
  - file: JPEGImages-trainval.zip
    sha256: 5e3757944739cffc8ba7de537db868e0a0ad86c8dfb44fa42c9dc88d6f327747
    urls:
      - https://drive.usercontent.google.com/download?id=1ZHbHDM6hYAEGDC_K5eiW0yF_lzVgpuir&export=download&confirm=t
      - https://huggingface.co/datasets/wxy-yumuxia/henan-data-DIOR/resolve/26f509ad22b11e39f848781ebd2d872b864844c0/JPEGImages-trainval.zip
  - file: JPEGImages-test.zip
    sha256: 8aa1e0e1496fd7a9f8cec7018ff3c9a196e9f9f47ef2aba2cb36f2dbf1368375
    urls:
      - https://drive.usercontent.google.com/download?id=11SXPqcESez9qTn4Z5Q3v35K9hRwO_epr&export=download&confirm=t
      - https://huggingface.co/datasets/wxy-yumuxia/henan-data-DIOR/resolve/26f509ad22b11e39f848781ebd2d872b864844c0/JPEGImages-test.zip
source: https://drive.google.com/drive/folders/1UdlgHk49iu6WpcJ5467iT-UqNPpx__CC
credit: Li et al., Northwestern Polytechnical University; CC BY-NC 4.0
caveat: Horizontal boxes, trained on train alone. Many published figures train on train and val together.
