namespace Waypost.Wcf;

/// <summary>The library's enums have the members of their namesakes in WCF and System.Messaging.</summary>
internal static class Enums
{
    public static T Convert<T>(Enum value)
        where T : Enum => (T)Enum.Parse(typeof(T), value.ToString());
}
