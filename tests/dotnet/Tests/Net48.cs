#if !NET
namespace System.Runtime.CompilerServices;

/// <summary>The compiler needs it for records, and .NET Framework lacks it.</summary>
internal static class IsExternalInit;
#endif
