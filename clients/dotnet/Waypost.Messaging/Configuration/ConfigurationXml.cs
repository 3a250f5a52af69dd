using System.Text;
using System.Xml;
using System.Xml.Linq;

namespace Waypost.ServiceModel;

/// <summary>Elements and attributes that know their file, and whose names ignore letter case.</summary>
internal static class ConfigurationXml
{
    private const int LargestFileBytes = 1 << 20;

    public static XElement Load(string path)
    {
        var text = ReadText(path);

        // A blank line before <?xml is a common slip.
        var trimmed = text.TrimStart();
        var origin = new Origin(path, LineEnds(text.Remove(text.Length - trimmed.Length)));
        try
        {
            // Without a DTD, no entity is fetched or expanded.
            using var reader = XmlReader.Create(new StringReader(trimmed), new() { DtdProcessing = DtdProcessing.Prohibit });
            var document = XDocument.Load(reader, LoadOptions.SetLineInfo);
            document.AddAnnotation(origin);
            return document.Root!;
        }
        catch (XmlException) when (text.IndexOf("<!DOCTYPE", StringComparison.Ordinal) is >= 0 and var at)
        {
            throw new ServiceConfigurationException(
                path, LineEnds(text.Remove(at)) + 1, "a DOCTYPE is not read, because its entities could name other files; remove it");
        }
        catch (XmlException cause)
        {
            throw new ServiceConfigurationException(path, origin.SkippedLines + Math.Max(1, cause.LineNumber), $"this is not well-formed XML: {cause.Message}");
        }
    }

    public static bool Is(this XName name, params string[] any) => any.Contains(name.LocalName, StringComparer.OrdinalIgnoreCase);

    public static IEnumerable<XElement> Named(this XElement element, string name) => element.Elements().Where(child => child.Name.Is(name));

    public static IEnumerable<XElement> Named(this IEnumerable<XElement> elements, string name) => elements.SelectMany(element => element.Named(name));

    /// <summary>Without those of other vocabularies, such as xdt:Transform, and .NET's lockItem and kin.</summary>
    public static IEnumerable<XAttribute> OwnAttributes(this XElement element) => element.Attributes().Where(attribute =>
        !attribute.IsNamespaceDeclaration && attribute.Name.Namespace == XNamespace.None && !attribute.Name.LocalName.StartsWith("lock", StringComparison.Ordinal));

    /// <summary>Null also if it is empty.</summary>
    public static XAttribute? Given(this XElement element, string name) =>
        element.OwnAttributes().FirstOrDefault(attribute => attribute.Name.Is(name) && attribute.Value.Trim().Length > 0);

    public static string? Text(this XElement element, string name) => element.Given(name)?.Value.Trim();

    public static ServiceConfigurationException Unknown(this XAttribute attribute) =>
        attribute.Mistake($"is not an attribute of <{attribute.Parent?.Name.LocalName}>; check its spelling");

    public static ServiceConfigurationException Mistake(this XObject place, string cause)
    {
        var origin = place.Document!.Annotation<Origin>()!;
        return new(origin.Path, origin.SkippedLines + ((IXmlLineInfo)place).LineNumber, place is XAttribute ? $"{place} {cause}" : cause);
    }

    private static int LineEnds(string text) => text.Count(letter => letter == '\n');

    private static string ReadText(string path)
    {
        try
        {
            using var file = new BinaryReader(File.OpenRead(path));
            var bytes = file.ReadBytes(LargestFileBytes + 1);
            if (bytes.Length > LargestFileBytes)
            {
                throw new ServiceConfigurationException(path, null, "it is over 1 MiB; put the endpoints in a file of their own");
            }

            var text = new StreamReader(new MemoryStream(bytes), Encoding.UTF8).ReadToEnd();
            return text.IndexOf('\uFFFD') is >= 0 and var at
                ? throw new ServiceConfigurationException(path, LineEnds(text.Remove(at)) + 1, "this is not UTF-8; save the file as UTF-8")
                : text;
        }
        catch (Exception cause) when (cause is IOException or UnauthorizedAccessException)
        {
            throw new ServiceConfigurationException(path, null, $"cannot read it: {cause.Message}");
        }
    }

    private sealed class Origin(string path, int skippedLines)
    {
        public string Path => path;

        public int SkippedLines => skippedLines;
    }
}
