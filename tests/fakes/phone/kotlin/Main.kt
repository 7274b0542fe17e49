// Each line of input is a PNG, a crop and logits. Each answer is the pixels' hash, and what Leaf makes of them.
import edgebean.Leaf
import java.io.File
import java.security.MessageDigest
import java.util.HexFormat
import javax.imageio.ImageIO

fun main() {
    val hex = HexFormat.of()
    for (line in generateSequence(::readlnOrNull)) {
        val fields = line.split("\t")
        val image = ImageIO.read(File(fields[0]))
        val argb = image.getRGB(0, 0, image.width, image.height, null, 0, image.width)
        val pixels = Leaf.preprocess(argb, image.width, image.height, crop = fields[1].toDouble())
        val answer = Leaf.answer(pixels, fields.drop(2).map(String::toFloat).toFloatArray())
        val (brightness, sharpness) = Leaf.brightnessAndSharpness(pixels)
        val digest = hex.formatHex(MessageDigest.getInstance("SHA-256").digest(pixels))
        println("$digest ${hex.formatHex(answer.label.toByteArray())} ${answer.rejected} ${answer.confidence} $brightness $sharpness")
    }
}
